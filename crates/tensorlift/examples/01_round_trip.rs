//! Puts a transposed array on the best device present as bf16, and gets it back.

use ndarray::Array2;
use tensorlift::{DType, Device, Result};

fn main() -> Result<()> {
    let stream = Device::open("auto")?.stream()?;
    let array =
        Array2::from_shape_fn((3000, 2000), |(row, column)| ((row + 2 * column) % 256) as f32);

    let tensor = stream.upload_as(array.t(), DType::BF16).wait()?;
    println!("{tensor}");

    let back = pollster::block_on(async { tensor.transpose(0, 1)?.download_as::<f32>().await })?;
    assert!(back == array.into_dyn());
    Ok(())
}
