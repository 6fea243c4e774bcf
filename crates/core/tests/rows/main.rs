//! The CPU's gather and scatter against their definition.

mod cases;

use cases::{Case, WAYS, index_dtypes};
use fastrand::Rng;
use tensorlift_core::{DType, rows};

fn check(case: Case, threads: usize) {
    let Case { rows, indices, before: mut memory, after } = case;
    let (table, packed) = (memory.table.as_mut_ptr(), memory.packed.as_mut_ptr());
    // SAFETY: a case's separate vectors hold all its rows and indices, and written rows are apart.
    unsafe { rows::run(&rows, table, packed, indices.as_ptr(), &mut memory.fault, threads) };
    assert!(memory == after, "{rows:?}");
}

#[test]
fn every_index_type_and_layout_matches_the_definition() {
    let mut rng = Rng::with_seed(1);
    for way in WAYS {
        for dtype in index_dtypes() {
            for row_bytes in [1, 2, 3, 4, 8, 16, 100] {
                for table_rows in [0, 1, 7, 300] {
                    let sizes = [rng.usize(1..50), table_rows, row_bytes];
                    check(Case::random(&mut rng, way, dtype, sizes), 1);
                }
            }
        }
    }
}

#[test]
fn threads_share_the_work_and_the_last_duplicate_still_wins() {
    let mut rng = Rng::with_seed(2);
    for way in WAYS {
        for sizes in [[20_000, 900, 4], [20_000, 900, 72], [400, 30, 5000], [5, 2, 600_001]] {
            for threads in [2, 3, 8] {
                check(Case::random(&mut rng, way, DType::I32, sizes), threads);
            }
        }
    }
}
