use tensorlift_core::DType;
use tensorlift_kernel::Value;

use crate::support::evaluate;

fn samples() -> Vec<f64> {
    let mut rng = fastrand::Rng::with_seed(2);
    let mut samples = vec![0.0, 1.0, f64::INFINITY, f64::NAN, f64::MAX, 5e-324, 1e-45];
    samples.extend([88.72283, 88.72284, 103.97, 103.98, 709.78, 709.79, 745.13, 745.14]);
    for _ in 0..20_000 {
        samples.extend([f64::from_bits(rng.u64(..)), f32::from_bits(rng.u32(..)).into()]);
        samples.extend([1.0, 3.0, 110.0, 760.0].map(|limit| rng.f64() * limit));
        samples.push(1.0 + (rng.f64() - 0.5) * 0.5f64.powi(rng.i32(0..50)));
        samples.push(f64::from_bits(rng.u64(..) >> rng.u32(12..64)));
    }
    samples.iter().flat_map(|&x| [x, -x]).collect()
}

/// Checks f32 and f64 against the host's f64 function, rounded to that precision.
fn check(ulps: [u64; 2], f: for<'k> fn(Value<'k>) -> Value<'k>, reference: fn(f64) -> f64) {
    for (dtype, ulps) in [DType::F32, DType::F64].into_iter().zip(ulps) {
        let single = dtype == DType::F32;
        let encode = |x: f64| if single { (x as f32).to_bits().into() } else { x.to_bits() };
        let decode = |bits| match single {
            true => f32::from_bits(bits as u32).into(),
            false => f64::from_bits(bits),
        };
        let rows: Vec<[u64; 1]> = samples().into_iter().map(|x| [encode(x)]).collect();
        for (&[bits], found) in rows.iter().zip(evaluate(dtype, &rows, |[x]| f(x))) {
            let (x, y) = (decode(bits), decode(found));
            let expected = reference(x);
            let allowed =
                if expected == 0.0 && x.abs() <= 1.0 || !x.is_finite() { 0 } else { ulps };
            let close = found.abs_diff(encode(expected)) <= allowed;
            assert!(
                if expected.is_nan() { y.is_nan() } else { close && !y.is_nan() },
                "{dtype} {x:e} gives {y:e}, not {expected:e}"
            );
        }
    }
}

#[test]
fn exp_is_at_most_one_float_from_the_hosts() {
    check([1, 1], |x| x.exp(), f64::exp);
}

#[test]
fn log_is_at_most_one_float_from_the_hosts() {
    check([1, 1], |x| x.log(), f64::ln);
}

#[test]
fn tanh_is_within_three_ulp() {
    // The host's own f64 function is up to two ULP off.
    check([3, 5], |x| x.tanh(), f64::tanh);
}
