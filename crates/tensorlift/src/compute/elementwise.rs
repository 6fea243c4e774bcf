//! `output = program(inputs.., scalars..)`, on any device.

use std::{ptr, sync::Arc};

use smallvec::SmallVec;
use tensorlift_core::{Origin, Result, crew, host, program::Program, walk::Walk};
use tensorlift_kernel::elementwise::{Key, plan};

use super::{Prepared, Task, memo::Recipe};
use crate::{order::Uses, tensor::View};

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
    let mut views = SmallVec::<[&View; 4]>::from_elem(output, 1);
    views.extend_from_slice(inputs);
    let walk = || Walk::new(output.layout.shape(), views.iter().map(|view| view.layout.operand()));
    let task = if device.rules().runs_on_host {
        let (walk, bases) = (
            walk(),
            SmallVec::<[usize; 3]>::from_iter(views.iter().map(|view| view.host_address())),
        );
        let (program, scalars) = (program.clone(), SmallVec::<[u64; 4]>::from(scalars));
        Task::Host(Arc::new(move || {
            let bases: SmallVec<[*mut u8; 3]> =
                bases.iter().map(|&base| ptr::with_exposed_provenance_mut(base)).collect();
            // SAFETY: the task runs as the command that declares these views.
            unsafe { host::elementwise(&program, &walk, &bases, &scalars, crew::cores()) };
        }))
    } else {
        let kernels = device.kernels();
        let recipe = || {
            let plan = plan(program, &walk());
            let function = kernels.elementwise.get(device, &plan.key, Key::kernel, origin)?;
            Ok(Recipe { function, size: plan.size, values: plan.values.to_vec() })
        };
        kernels.launches.with(program, &views, recipe, |Recipe { function, size, values }| {
            Task::launch(
                function.clone(),
                *size,
                views.iter().map(|view| view.argument()),
                values.iter().chain(scalars).copied(),
            )
        })?
    };
    let mut uses = Uses::new();
    inputs.iter().for_each(|input| uses.push(input.read()));
    uses.push(output.written());
    // SAFETY: the task reads the inputs, and writes every element of the output and nothing else.
    Ok(unsafe { Prepared::new(task, uses) })
}
