//! The language's atomic maximum.

use tensorlift_core::DType::{F32, U32};
use tensorlift_kernel::{
    Array, Builder, Kernel,
    interpret::{self, Argument},
};

#[test]
fn each_word_keeps_the_greatest_unsigned_value() {
    let kernel = Kernel::build("greatest", |k| {
        let i = k.global_id(0).cast(U32);
        k.output(U32).atomic_max(i % 3, (i * 7 % 16) << 28);
    });
    let mut words = [0, 0, u32::MAX, 5];
    let buffer = Argument::Buffer { start: words.as_mut_ptr().cast(), bytes: size_of_val(&words) };
    // SAFETY: the words outlive the call, and nothing else uses them meanwhile.
    unsafe { interpret::run(&kernel.unwrap(), [2, 1, 1], [4, 1, 1], 0, &[buffer]) }.unwrap();
    assert_eq!(words, [10 << 28, 12 << 28, u32::MAX, 5]);
}

#[test]
fn only_a_writable_buffer_of_u32_takes_it() {
    let arrays: [fn(&Builder) -> Array<'_>; 3] =
        [|k| k.input(U32), |k| k.output(F32), |k| k.shared(U32, 1)];
    for array in arrays {
        let error = Kernel::build("misuse", |k| array(k).atomic_max(0, 1)).unwrap_err();
        assert!(error.to_string().contains("a writable buffer of u32"), "{error}");
    }
}
