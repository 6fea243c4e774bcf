//! Fused elementwise functions.

use std::cell::RefCell;

use tensorlift_core::{DType, Result, layout::broadcast_shapes};

use super::{Expr, Tensor, TensorKind, View, expr::Tape};

/// Runs the closure once, and gives what it did, with its result as `dtype` or else as its own.
fn record<const N: usize>(
    inputs: [&View; N],
    dtype: Option<DType>,
    function: impl for<'t> FnOnce([Expr<'t>; N]) -> Expr<'t>,
) -> Tape {
    const { assert!(N > 0, "a map takes at least one tensor") };
    let tape = RefCell::default();
    let result =
        function(std::array::from_fn(|index| Expr::input(&tape, index, inputs[index].dtype)));
    result.finish(dtype.unwrap_or(result.dtype()));
    tape.into_inner()
}

impl Tensor {
    /// Applies a function to the elements of tensors broadcast together, in one pass, on the stream
    /// of the first. See [`Expr`] for what it can do.
    ///
    /// The closure runs once, to describe the function. The numbers in it are run-time arguments,
    /// so new values cause no recompiling.
    ///
    /// ```
    /// use tensorlift::{Device, Tensor};
    ///
    /// let stream = Device::open("auto")?.stream()?;
    /// let x = stream.upload(&ndarray::array![[1.0f32, -2.0], [-3.0, 4.0]]).wait()?;
    /// let bias = stream.upload(&[10.0f32, 1.0]).wait()?;
    /// let y = Tensor::map([&x, &bias], |[x, bias]| (x * 2.0 + bias).max(0.0))?;
    /// assert_eq!(y.to_vec::<f32>().wait()?, [12.0, 0.0, 4.0, 9.0]);
    /// # Ok::<(), tensorlift::Error>(())
    /// ```
    pub fn map<K: TensorKind, const N: usize>(
        inputs: [&Tensor<K>; N],
        function: impl for<'t> FnOnce([Expr<'t>; N]) -> Expr<'t>,
    ) -> Result<Self> {
        let (stream, views) = (&inputs[0].stream, inputs.map(|input| &input.view));
        let outcome = stream.outcome("map");
        let origin = outcome.origin();
        let shape =
            broadcast_shapes(inputs.map(Tensor::shape)).map_err(|kind| origin.error(kind))?;
        let Tape { program, scalars } = record(views, None, function);
        let output =
            Self::new(stream, View::allocate(stream, &shape, program.output_dtype(), origin)?);
        output.apply(&program, &views, &scalars, &outcome)?;
        outcome.check().map(|()| output)
    }
}

impl<K: TensorKind> Tensor<K> {
    /// As [`map`](Tensor::map), but writes over this view, cast to its dtype. It may be an input too.
    pub fn map_from<L: TensorKind, const N: usize>(
        &self,
        inputs: [&Tensor<L>; N],
        function: impl for<'t> FnOnce([Expr<'t>; N]) -> Expr<'t>,
    ) -> Result<()> {
        let (outcome, views) = (self.stream.outcome("map"), inputs.map(|input| &input.view));
        let Tape { program, scalars } = record(views, Some(self.view.dtype), function);
        self.apply(&program, &views, &scalars, &outcome).and_then(|()| outcome.check())
    }
}
