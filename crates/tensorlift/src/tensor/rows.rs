//! Gathering and scattering rows by index.

use std::{ptr::with_exposed_provenance_mut as pointer, sync::Arc};

use smallvec::smallvec;
use tensorlift_core::{
    DType, ErrorKind, Origin, Result, crew,
    rows::{self, RowLayout, RowWay, Rows},
};
use tensorlift_kernel::rows::{Key, plan, scratch_words};

use super::{Any, Int, Tensor, TensorKind, View};
use crate::{
    Pending,
    compute::{Prepared, Task},
    order::{Access, Outcome, Use, Uses},
};

/// # Rows by index
///
/// A row is everything at one index of the first axis, and a negative index counts from the end.
/// The work is queued at the call. Its result says whether every index was in range: a row whose
/// index was not is skipped, and gathered as zeros.
impl<K: TensorKind> Tensor<K> {
    /// The rows at `indices`, in a new tensor whose shape is that of `indices` followed by a row's.
    pub fn gather_rows<L: TensorKind>(&self, indices: &Tensor<L>) -> Pending<'static, Self> {
        let origin = self.origin("gather rows");
        Pending::start(origin, || {
            let shape = self.packed_shape(indices, origin)?;
            let rows = Self::new(
                &self.stream,
                View::allocate(&self.stream, &shape, self.view.dtype, origin)?,
            );
            Ok(self.gather_rows_into(indices, &rows).map(|result| result.map(|()| rows)))
        })
    }

    /// As [`gather_rows`](Self::gather_rows), into a view of that shape and this dtype.
    pub fn gather_rows_into<L: TensorKind>(
        &self,
        indices: &Tensor<L>,
        rows: &Self,
    ) -> Pending<'static, ()> {
        let outcome = self.stream.outcome("gather rows");
        Pending::start(outcome.origin(), || self.move_rows(RowWay::Gather, indices, rows, &outcome))
    }

    /// Writes `rows` over the rows at `indices`. Where an index repeats, its last row wins.
    pub fn scatter_rows<L: TensorKind>(
        &self,
        indices: &Tensor<L>,
        rows: &Self,
    ) -> Pending<'static, ()> {
        let outcome = self.stream.outcome("scatter rows");
        Pending::start(outcome.origin(), || {
            self.move_rows(RowWay::Scatter, indices, rows, &outcome)
        })
    }

    fn packed_shape<L: TensorKind>(
        &self,
        indices: &Tensor<L>,
        origin: Origin,
    ) -> Result<Vec<usize>> {
        self.view.layout.extent(0).map_err(|kind| origin.error(kind))?;
        Ok([indices.shape(), &self.shape()[1..]].concat())
    }

    fn move_rows<L: TensorKind>(
        &self,
        way: RowWay,
        indices: &Tensor<L>,
        rows: &Self,
        outcome: &Outcome,
    ) -> Result<Pending<'static, ()>> {
        let origin = outcome.origin();
        let shape = self.packed_shape(indices, origin)?;
        rows.check_dtype(self.view.dtype, origin)?;
        if rows.shape() != shape {
            return Err(
                origin.error(ErrorKind::ShapeMismatch { from: rows.shape().to_vec(), to: shape })
            );
        }
        let (indices, rows) = (
            indices.as_kind::<Int>()?.on(&self.stream)?.contiguous()?,
            rows.on(&self.stream)?.as_any(),
        );
        let (table_rows, count) = (self.shape()[0], indices.len());
        let out_of_range = move || origin.error(ErrorKind::IndexOutOfRange { rows: table_rows });
        if rows.is_empty() || table_rows == 0 {
            return Ok(Pending::ready(
                origin,
                if count > 0 && table_rows == 0 { Err(out_of_range()) } else { Ok(()) },
            ));
        }

        let (table, packed) = ((self.as_any(), table_rows), (rows, count));
        let ((source, source_rows), (target, target_rows)) =
            if way == RowWay::Gather { (table, packed) } else { (packed, table) };
        target.view.layout.check_writable(1).map_err(|kind| origin.error(kind))?;
        let source = as_matrix(&source, source_rows).map_or_else(
            || source.duplicate()?.reshape([source_rows, source.len() / source_rows]),
            Ok,
        )?;
        let is_apart = |view: &View| !target.view.span().overlaps(&view.span());
        // A target with no such matrix, or that overlaps what is read, is written through a copy.
        let in_place = as_matrix(&target, target_rows)
            .filter(|_| is_apart(&source.view) && is_apart(&indices.view));
        let copy = in_place.is_none().then(|| target.duplicate()).transpose()?;
        let matrix = in_place
            .or_else(|| as_matrix(copy.as_ref()?, target_rows))
            .expect("a contiguous tensor is a matrix");

        let (table, packed) =
            if way == RowWay::Gather { (&source, &matrix) } else { (&matrix, &source) };
        let fault = queue(way, table, packed, &indices, outcome)?;
        copy.iter().try_for_each(|copy| target.copy_from(copy))?;
        outcome.check()?;
        Ok(fault
            .to_vec::<u32>()
            .map(move |fault| if fault?[0] == 0 { Ok(()) } else { Err(out_of_range()) }))
    }
}

/// A view with `rows` dense rows, if the non-empty tensor has one.
fn as_matrix(tensor: &Tensor, rows: usize) -> Option<Tensor> {
    tensor
        .reshape([rows, tensor.len() / rows])
        .ok()
        .filter(|matrix| matrix.shape()[1] == 1 || matrix.strides()[1] == 1)
}

/// Queues the work on two matrices whose written one is apart from all else. Gives the word that
/// is non-zero if an index was out of range.
fn queue(
    way: RowWay,
    table: &Tensor,
    packed: &Tensor,
    indices: &Tensor<Int>,
    outcome: &Outcome,
) -> Result<Tensor> {
    let (stream, size, origin) = (&table.stream, table.view.dtype.size(), outcome.origin());
    let layout = |matrix: &Tensor| RowLayout {
        offset: matrix.view.first_byte(),
        pitch: matrix.strides()[0] * size as isize,
    };
    let rows = Rows {
        way,
        count: indices.len(),
        row_bytes: table.shape()[1] * size,
        index_dtype: indices.view.dtype,
        index_offset: indices.offset(),
        table: layout(table),
        table_rows: table.shape()[0],
        packed: layout(packed),
    };
    let device = stream.device();
    let words = if device.rules().runs_on_host { 1 } else { scratch_words(&rows) };
    let scratch = Tensor::<Any>::zeros(stream, [words], DType::U32)?;
    let views = [&table.view, &packed.view, &indices.view, &scratch.view];

    let tasks = if device.rules().runs_on_host {
        let [table, packed, indices, fault] = views.map(View::host_address);
        // SAFETY: the task runs as the command that declares these views.
        let run = move || unsafe {
            rows::run(
                &rows,
                pointer(table),
                pointer(packed),
                pointer(indices),
                pointer(fault),
                crew::cores(),
            )
        };
        vec![Task::Host(Arc::new(run))]
    } else {
        let launch = |plan: tensorlift_kernel::rows::Plan| {
            let function = device.kernels().rows.get(device, &plan.key, Key::kernel, origin)?;
            Ok(Task::launch(function, plan.size, views.map(View::argument), plan.values))
        };
        plan(&rows).into_iter().map(launch).collect::<Result<_>>()?
    };
    let updated = |view: &View| Use { region: view.span(), access: Access::Update };
    let (read, written) = if way == RowWay::Gather {
        (table.view.read(), packed.view.written())
    } else {
        (packed.view.read(), updated(&table.view))
    };
    let uses: Uses = smallvec![read, indices.view.read(), updated(&scratch.view), written];
    for task in tasks {
        // SAFETY: every index is checked, and these are all the views that the task is given.
        stream.enqueue(unsafe { Prepared::new(task, uses.clone()) }.into_command(outcome));
    }
    scratch.slice(0, ..1)
}
