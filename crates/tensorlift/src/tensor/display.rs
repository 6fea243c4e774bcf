//! Printing a tensor's elements.

use std::fmt::{self, Debug, Display, Formatter};

use tensorlift_core::{DType, Element, Kind, Result, layout::Layout};

use super::{Any, Tensor, TensorKind};

/// Of a longer axis, this many elements at each end are shown.
const EDGE: usize = 3;
const MOST_SHOWN: usize = 5000;

/// Shows the first and last elements of each axis, and honours a precision. It blocks to read them.
impl<K: TensorKind> Display for Tensor<K> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Debug::fmt(self, f)?;
        let Some(corners) = self.corners() else { return Ok(()) };
        let precision = f.precision();
        let texts = match self.view.dtype {
            DType::F64 => texts::<f64>(&corners, precision),
            DType::U64 => texts::<u64>(&corners, None),
            dtype => match dtype.kind() {
                Kind::Float => texts::<f32>(&corners, precision),
                Kind::Int => texts::<i64>(&corners, None),
                Kind::Bool => texts::<bool>(&corners, None),
            },
        };
        match texts {
            Ok(texts) => {
                let width = texts.iter().map(String::len).max().unwrap_or(0);
                f.write_str("\n")?;
                nest(f, self.shape(), 0, &mut texts.iter().map(|text| format!("{text:>width$}")))
            }
            Err(error) => write!(f, "\n<{error}>"),
        }
    }
}

impl<K: TensorKind> Tensor<K> {
    /// A view of just the elements shown, unless those are none or too many.
    fn corners(&self) -> Option<Tensor> {
        let (mut shape, mut strides) = (Vec::new(), Vec::new());
        for (&extent, &stride) in
            self.shape().iter().zip(self.strides()).filter(|(extent, _)| **extent != 1)
        {
            if extent > 2 * EDGE {
                shape.extend([2, EDGE]);
                strides.extend([(extent - EDGE) as isize * stride, stride]);
            } else {
                shape.push(extent);
                strides.push(stride);
            }
        }
        let layout = Layout::strided(&shape, &strides, self.offset(), 1, usize::MAX).ok()?;
        (1..=MOST_SHOWN)
            .contains(&layout.element_count())
            .then(|| Tensor::<Any>::new(&self.stream, self.view.with(self.view.dtype, layout)))
    }
}

fn texts<T: Element>(tensor: &Tensor, precision: Option<usize>) -> Result<Vec<String>> {
    let text = |value: T| {
        precision.map_or_else(|| format!("{value:?}"), |digits| format!("{value:.digits$?}"))
    };
    Ok(tensor.to_vec_as::<T>().wait()?.into_iter().map(text).collect())
}

fn nest(
    f: &mut Formatter<'_>,
    shape: &[usize],
    depth: usize,
    texts: &mut dyn Iterator<Item = String>,
) -> fmt::Result {
    let Some((&extent, inner)) = shape.split_first() else {
        return f.write_str(&texts.next().unwrap_or_default());
    };
    let separator = if inner.is_empty() {
        ", ".into()
    } else {
        format!(",{}{}", "\n".repeat(inner.len()), " ".repeat(depth + 1))
    };
    f.write_str("[")?;
    for index in 0..extent.min(2 * EDGE) {
        if index > 0 {
            f.write_str(&separator)?;
        }
        if index == EDGE && extent > 2 * EDGE {
            write!(f, "...{separator}")?;
        }
        nest(f, inner, depth + 1, texts)?;
    }
    f.write_str("]")
}
