//! Puts a `Vec` on the best device present and gets it back, blocking and then awaited.

use tensorlift::{Device, Result};

fn main() -> Result<()> {
    let device = Device::open("auto")?;
    let stream = device.stream()?;
    let samples: Vec<f32> = (0..1 << 24).map(|i| i as f32).collect();

    let buffer = stream.upload_slice(&samples).wait()?;
    let back = pollster::block_on(async { stream.download(&buffer).await })?;

    assert!(back == samples);
    println!("{buffer:?} made the round trip through {}", device.info().name);
    Ok(())
}
