//! `output = program(inputs.., scalars..)`, on any device.

use std::{iter, ptr, sync::Arc};

use smallvec::SmallVec;
use tensorlift_core::{Origin, Result, crew, host, program::Program, walk::Walk};
use tensorlift_kernel::elementwise::{Key, plan};

use super::{Prepared, Task};
use crate::tensor::View;

/// # Safety
/// The views must be of one device and one non-empty shape, and of the program's dtypes. No two
/// elements of the output may overlap, and each input must be apart from it or the very same view.
pub(crate) unsafe fn elementwise(
    program: &Program,
    output: &View,
    inputs: &[&View],
    scalars: &[u64],
    origin: Origin,
) -> Result<Prepared> {
    let device = output.device();
    let views = || iter::once(output).chain(inputs.iter().copied());
    let walk = Walk::new(output.layout.shape(), views().map(|view| view.layout.operand()));
    let task = if device.rules().runs_on_host {
        let bases: SmallVec<[usize; 3]> = views().map(View::host_address).collect();
        let (program, scalars) = (program.clone(), SmallVec::<[u64; 4]>::from(scalars));
        Task::Host(Arc::new(move || {
            let bases: SmallVec<[*mut u8; 3]> =
                bases.iter().map(|&base| ptr::with_exposed_provenance_mut(base)).collect();
            // SAFETY: the task runs as the command that declares these views.
            unsafe { host::elementwise(&program, &walk, &bases, &scalars, crew::cores()) };
        }))
    } else {
        let plan = plan(program, &walk);
        let function = device.kernels().elementwise.get(device, &plan.key, Key::kernel, origin)?;
        Task::launch(
            function,
            plan.size,
            views().map(View::argument),
            plan.values.iter().chain(scalars).copied(),
        )
    };
    let uses = inputs.iter().map(|input| input.read()).chain([output.written()]).collect();
    // SAFETY: the task reads the inputs, and writes every element of the output and nothing else.
    Ok(unsafe { Prepared::new(task, uses) })
}
