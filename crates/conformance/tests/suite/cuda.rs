//! What only a real CUDA device can show.

use std::{process::Command, ptr};

use cudarc::driver::sys::{self, CUcontext};
use libtest_mimic::Trial;
use tensorlift::{Device, ErrorKind, Tensor, kernel::LaunchSize};
use tensorlift_conformance::{assert_fails, support::*, trial};

/// Names the device on which a child process is to fault.
const FAULT_ON: &str = "TENSORLIFT_TEST_FAULT_ON";

pub fn trials(name: &str) -> Vec<Trial> {
    let on_device = |test: &str, run: fn(&Device)| {
        let device = Device::open(name).unwrap();
        trial(&format!("{name}::{test}"), move || run(&device))
    };
    vec![
        on_device("every_fact_is_reported", every_fact_is_reported),
        on_device("the_current_context_is_left_as_found", the_current_context_is_left_as_found),
        on_device(
            "driver_calls_on_a_raw_stream_are_ordered",
            driver_calls_on_a_raw_stream_are_ordered,
        ),
        on_device(
            "ptx_and_cuda_c_run_and_report_their_errors",
            ptx_and_cuda_c_run_and_report_their_errors,
        ),
        on_device("a_transpose_past_4_gib_is_exact", a_transpose_past_4_gib_is_exact),
        on_device("transfers_past_4_gib_are_exact", transfers_past_4_gib_are_exact),
        on_device("a_kernel_fault_ends_waiting_futures", |device| {
            let child = Command::new(std::env::current_exe().unwrap())
                .env(FAULT_ON, device.to_string())
                .status();
            assert!(child.unwrap().success());
        }),
    ]
}

/// A fault ruins the context for the whole process, so that test has one of its own.
pub fn run_child_if_asked() {
    if let Ok(name) = std::env::var(FAULT_ON) {
        a_kernel_fault_ends_waiting_futures(&Device::open(&name).unwrap());
        std::process::exit(0);
    }
}

fn current_context() -> CUcontext {
    let mut context = ptr::null_mut();
    // SAFETY: `context` is a valid place for the result.
    unsafe { sys::cuCtxGetCurrent(&mut context) }.result().unwrap();
    context
}

fn every_fact_is_reported(device: &Device) {
    let info = device.info();
    assert!(info.driver_version.as_ref().unwrap().starts_with("CUDA "));
    assert_eq!((info.warp_size, info.max_threads_per_block), (Some(32), Some(1024)));
    assert!(
        info.compute_capability.is_some()
            && info.max_grid_size.is_some()
            && info.shared_memory_per_block.is_some()
    );
    assert!(device.memory().unwrap().free.is_some());
}

fn the_current_context_is_left_as_found(device: &Device) {
    let round_trip = || {
        let stream = device.stream().unwrap();
        assert_eq!(contents(&stream, &stream.upload_slice(&[1, 2]).wait().unwrap()), [1, 2]);
        device.pool().trim();
        current_context()
    };
    assert!(round_trip().is_null());

    let mut own = ptr::null_mut();
    // SAFETY: `own` is a valid place for the result, and null asks for default parameters.
    unsafe { sys::cuCtxCreate_v4(&mut own, ptr::null_mut(), 0, device.id().index as i32) }
        .result()
        .unwrap();
    assert_eq!(round_trip(), own);
    // SAFETY: the context is ours, and nothing was made in it.
    unsafe { sys::cuCtxDestroy_v2(own) }.result().unwrap();
}

fn driver_calls_on_a_raw_stream_are_ordered(device: &Device) {
    let [writer, foreign, reader] = [(); 3].map(|()| device.stream().unwrap());
    let (from, to) = (writer.zeros::<u32>(MIB).unwrap(), writer.zeros::<u32>(MIB).unwrap());
    let gate = writer.hold().unwrap();
    writer.fill(&from, 5).unwrap();
    let copy = |raw: &tensorlift::RawScope<'_>| {
        let [from, to] = [&from, &to].map(|buffer| raw.pointer(buffer).unwrap() as u64);
        // SAFETY: both buffers are declared and this long, and the stream is the scope's.
        unsafe {
            sys::cuMemcpyDtoDAsync_v2(to, from, 4 * MIB, raw.stream().unwrap().as_ptr().cast())
        }
    };
    foreign.with_raw(&[from.reads(), to.writes()], copy).unwrap().result().unwrap();
    let reading = reader.download(&to);
    drop(gate);
    assert!(reading.wait().unwrap().iter().all(|&value| value == 5));
}

fn transfers_past_4_gib_are_exact(device: &Device) {
    let stream = device.stream().unwrap();
    let data = random_bytes(1, 64 * MIB + 1).repeat(65);
    assert_same(&contents(&stream, &stream.upload_slice(&data).wait().unwrap()), &data);
    device.pool().trim();
}

fn a_transpose_past_4_gib_is_exact(device: &Device) {
    let (stream, side) = (device.stream().unwrap(), 65_601);
    let line = stream.upload(&random_bytes(1, side)).wait().unwrap();
    let square =
        Tensor::map([&line.unsqueeze(1).unwrap(), &line], |[row, column]| row * 3 + column)
            .unwrap();
    let last = square.transpose(0, 1).unwrap().contiguous().unwrap().slice(0, side - 1..).unwrap();
    let expected = random_bytes(1, side);
    let expected = expected.iter().map(|row| row.wrapping_mul(3).wrapping_add(expected[side - 1]));
    assert!(last.to_vec::<u8>().wait().unwrap().into_iter().eq(expected));
}

const TRAP: &str =
    ".version 7.0\n.target sm_50\n.address_size 64\n.visible .entry fault() { trap; }";

fn ptx_and_cuda_c_run_and_report_their_errors(device: &Device) {
    let stream = device.stream().unwrap();
    let source =
        r#"extern "C" __global__ void add(double *x, short step) { x[threadIdx.x] += step; }"#;
    let (add, x) = (
        device.compile_cuda(source, "add").unwrap(),
        stream.upload_slice(&[0.5f64, 1.5]).wait().unwrap(),
    );
    // SAFETY: the kernel takes these arguments, and has a thread for each element.
    unsafe {
        stream.launch(
            &add,
            LaunchSize { grid: [1; 3], block: [2, 1, 1] },
            0,
            &[x.writes().into(), (-2i16).into()],
        )
    }
    .unwrap();
    assert_eq!(contents(&stream, &x), [-1.5, -0.5]);

    assert_fails!(device.compile_cuda(&source.replace("+= step", "+= stpe"), "add"), ErrorKind::Compile { log } if log.contains("stpe"));
    assert_fails!(device.load_ptx(&TRAP.replace("trap", "tarp"), "fault"), ErrorKind::Compile { log } if log.contains("tarp"));
    assert_fails!(device.load_ptx(TRAP, "absent"), ErrorKind::Compile { log } if log.contains("absent"));
}

fn a_kernel_fault_ends_waiting_futures(device: &Device) {
    let stream = device.stream().unwrap();
    let data = random_bytes(2, 3 * MIB);
    let (buffer, trap) =
        (stream.upload_slice(&data).wait().unwrap(), device.load_ptx(TRAP, "fault").unwrap());
    let gate = stream.hold().unwrap();
    // SAFETY: the kernel takes no arguments and touches no memory.
    unsafe { stream.launch(&trap, LaunchSize { grid: [1; 3], block: [1; 3] }, 0, &[]) }.unwrap();
    let (mut borrowed, mut owned) = (stream.write(&buffer, &data), stream.download(&buffer));
    poll_until_stuck(&mut borrowed);
    let woken = std::sync::Arc::<WakeCount>::default();
    assert!(woken.poll(&mut owned).is_pending());
    drop(gate);
    eventually(|| woken.get() > 0);
    assert_fails!(owned.wait(), ErrorKind::DeviceLost { .. });
    assert_fails!(borrowed.wait(), ErrorKind::DeviceLost { .. });
    assert!(!device.is_available());
}
