use tensorlift_core::{
    DType::{Bool, F16, F32, F64, I32, U8, U32},
    ErrorKind,
};
use tensorlift_kernel::{Builder, Kernel};

#[track_caller]
fn refused<T>(expected: &str, describe: impl FnOnce(&Builder) -> T) {
    let error = Kernel::build("wrong", |k| _ = describe(k)).unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::InvalidArgument(_)));
    let message = error.to_string();
    assert!(message.contains("\"wrong\"") && message.contains(expected), "{message}");
}

#[test]
fn types_must_match() {
    refused("`+` must be f32, not f64", |k| _ = k.scalar(F32) + k.scalar(F64));
    refused("`*` takes f32, f64, i32, u32, i64 or u64, not f16", |k| _ = k.scalar(F16) * 2);
    refused("`exp` takes f32 or f64, not u8", |k| _ = k.scalar(U8).exp());
    refused("`log` takes f32 or f64, not bool", |k| _ = k.scalar(Bool).log());
    refused("`<<` takes", |k| _ = k.scalar(F32) << 1);
    refused("a condition must be bool, not u32", |k| k.when(k.thread_id(0), || ()));
    refused("an index must be", |k| _ = k.input(U8).load(k.scalar(F32)));
    refused("a stored value must be u8, not u32", |k| k.output(U8).store(0, k.thread_id(0)));
    refused("must be i32, not f32", |k| k.variable(0).set(k.scalar(F32)));
    refused("one size, not f32 and f64", |k| _ = k.scalar(F32).bitcast(F64));
    refused("end must be i32, not u32", |k| k.repeat(k.scalar(I32), k.scalar(U32), 1, |_| ()));
}

#[test]
fn literals_must_fit() {
    refused("must be u32, not -1", |k| _ = k.thread_id(0) + -1);
    refused("must be u8, not 256", |k| k.output(U8).store(0, 256));
    refused("must be i32, not 0.5", |k| _ = k.scalar(I32) * 0.5);
    refused("step must be positive", |k| k.repeat(k.scalar(I32), 0, -1, |_| ()));
}

#[test]
fn declarations_and_accesses_have_limits() {
    refused("read-only", |k| k.input(U8).view(U32).store(0, 1));
    refused("not 8 of f32", |k| _ = k.input(F32).load_vector(0, 8)[7]);
    refused("not 3 of u8", |k| _ = k.input(U8).load_vector(0, 3));
    refused("not 0 of u8", |k| k.output(U8).store_vector(0, &[]));
    refused("a list of 2", |k| _ = k.inputs(U8, 2).at(2));
    refused("empty list", |k| _ = k.scalars(U8, 0));
    refused("at most 512 arguments", |k| _ = (k.scalar(U8), k.inputs(U8, usize::MAX)));
    refused("shared array", |k| _ = k.shared(F64, usize::MAX));
    refused("not 3", |k| _ = k.global_id(3));
    refused("1 to 1024 threads", |k| k.block_size([1 << 16, 1 << 16, 1]));
    refused("twice", |k| [1, 2].map(|x| k.block_size([x, 1, 1])));
}

#[test]
fn values_stay_in_their_scope() {
    refused("outside the branch or loop", |k| {
        let mut escaped = None;
        k.repeat(0, 4, 1, |i| escaped = Some(i));
        _ = escaped.unwrap() + 1;
    });
    refused("outside the branch or loop", |k| {
        let (list, mut escaped) = (k.inputs(U8, 2), None);
        k.when(k.scalar(Bool), || escaped = Some(list.at(k.thread_id(0))));
        escaped.unwrap().load(0);
    });
}

#[test]
fn values_stay_in_their_kernel() {
    let outer = Kernel::build("outer", |outer| {
        let foreign = outer.global_id(0);
        refused("another kernel", |k| k.output(U8).store(foreign, 0));
        refused("another kernel", |k| _ = k.inputs(U8, 2).at(foreign));
    });
    outer.unwrap();
}
