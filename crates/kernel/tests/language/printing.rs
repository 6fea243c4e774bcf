use tensorlift_core::DType::{self, BF16, F8E4M3, F32, U8};
use tensorlift_kernel::{Kernel, ptx};

fn cast(name: &str, from: DType, to: DType, capability: (u32, u32)) -> String {
    let lanes = 16 / from.size().max(to.size());
    let kernel = Kernel::build(name, |k| {
        let (source, out, first) = (k.input(from), k.output(to), k.thread_id(0) * lanes);
        let values: Vec<_> = source.load_vector(first, lanes).iter().map(|x| x.cast(to)).collect();
        out.store_vector(first, &values);
    });
    ptx::print(&kernel.unwrap(), capability)
}

#[test]
fn a_name_never_reaches_the_module() {
    assert_eq!(cast("x\n}\n.entry y() { trap; } //", U8, F32, (9, 0)), cast("", U8, F32, (9, 0)));
}

#[test]
fn a_module_demands_only_what_it_uses() {
    for (to, capability, version, target) in [
        (BF16, (6, 1), "4.0", 50),
        (BF16, (7, 5), "6.0", 70),
        (U8, (9, 0), "6.0", 70),
        (BF16, (9, 0), "7.0", 80),
        (F8E4M3, (8, 9), "6.0", 70),
        (F8E4M3, (15, 3), "7.8", 90),
    ] {
        let module = cast("cast", F32, to, capability);
        assert!(
            module.starts_with(&format!(".version {version}\n.target sm_{target}\n")),
            "{module}"
        );
    }
}

#[test]
fn a_vector_of_bytes_moves_in_one_instruction_each_way() {
    let module = cast("copy", U8, U8, (9, 0));
    let count = |text| module.matches(text).count();
    assert_eq!([count("ld.global.nc.v4"), count("st.global.v4"), count(".global")], [1, 1, 2]);
    assert_eq!(count("prmt") + count("shr"), 0, "{module}");
}

#[test]
fn neighbouring_lanes_round_in_one_instruction() {
    assert_eq!(cast("cast", F32, BF16, (8, 0)).matches("cvt.rn.bf16x2.f32").count(), 2);
    assert!(!cast("cast", F32, BF16, (7, 5)).contains("bf16"));
}
