//! Brightens a stream of frames. Uploads, kernels and downloads each have a stream, so the three
//! overlap, and the images themselves keep them in order.

use std::{collections::VecDeque, time::Instant};

use tensorlift::{Device, HostBuffer, Image, Result};

const WIDTH: usize = 1280;
const HEIGHT: usize = 720;
const PITCH: usize = WIDTH * 3;
const FRAMES: usize = 200;
const IN_FLIGHT: usize = 4;

fn main() -> Result<()> {
    let device = Device::open("auto")?;
    let (up, compute, down) = (device.stream()?, device.stream()?, device.stream()?);
    let mut camera = vec![0u8; HEIGHT * PITCH];
    let mut arriving = VecDeque::new();

    let start = Instant::now();
    for step in 0..FRAMES + IN_FLIGHT {
        if step >= IN_FLIGHT {
            let download: tensorlift::Pending<'_, HostBuffer<u8>, _> =
                arriving.pop_front().expect("a frame is in flight");
            let expected = ((step - IN_FLIGHT) as f32 * 1.5) as u8;
            assert_eq!(download.wait()?.last(), Some(&expected));
        }
        if step < FRAMES {
            camera.fill(step as u8);
            let frame = Image::<u8>::new(&up, WIDTH, HEIGHT, 3)?;
            frame.queue_write_pitched(&camera, PITCH).wait()?;

            let brighter = Image::<u8>::new(&compute, WIDTH, HEIGHT, 3)?;
            brighter.as_tensor().map_from([frame.as_tensor()], |[level]| level * 1.5)?;

            let result = HostBuffer::zeros(&device, HEIGHT * PITCH)?;
            arriving.push_back(brighter.on(&down)?.read_owned(result, PITCH));
        }
    }
    println!("{:.0} frames a second on {device}", FRAMES as f64 / start.elapsed().as_secs_f64());
    Ok(())
}
