//! Compiling CUDA C to PTX, where NVRTC is installed.

use std::{
    ffi::{CStr, CString, c_char, c_int, c_void},
    ptr::{self, null},
    sync::LazyLock,
};

use libloading::Library;

use super::function::c_string;
use crate::{ErrorKind, Result};

const FILES: &[&str] = if cfg!(windows) {
    &["nvrtc64_130_0.dll", "nvrtc64_120_0.dll"]
} else {
    &["libnvrtc.so", "libnvrtc.so.13", "libnvrtc.so.12"]
};

type Program = *mut c_void;
type Strings = *const *const c_char;
type GetSize = unsafe extern "C" fn(Program, *mut usize) -> c_int;
type GetText = unsafe extern "C" fn(Program, *mut c_char) -> c_int;

struct Nvrtc {
    create: unsafe extern "C" fn(
        *mut Program,
        *const c_char,
        *const c_char,
        c_int,
        Strings,
        Strings,
    ) -> c_int,
    compile: unsafe extern "C" fn(Program, c_int, Strings) -> c_int,
    destroy: unsafe extern "C" fn(*mut Program) -> c_int,
    log: (GetSize, GetText),
    ptx: (GetSize, GetText),
    _library: Library,
}

/// cudarc's binding panics on a missing library, and looks for the version that it was built for.
fn load(file: &str) -> Option<Nvrtc> {
    // SAFETY: NVRTC's initialisers have no preconditions, each field's type is its function's
    // documented signature, and the result keeps the library.
    unsafe {
        let library = Library::new(file).ok()?;
        Some(Nvrtc {
            create: *library.get("nvrtcCreateProgram").ok()?,
            compile: *library.get("nvrtcCompileProgram").ok()?,
            destroy: *library.get("nvrtcDestroyProgram").ok()?,
            log: (
                *library.get("nvrtcGetProgramLogSize").ok()?,
                *library.get("nvrtcGetProgramLog").ok()?,
            ),
            ptx: (*library.get("nvrtcGetPTXSize").ok()?, *library.get("nvrtcGetPTX").ok()?),
            _library: library,
        })
    }
}

pub(super) fn compile(source: &CStr, (major, minor): (u32, u32)) -> Result<CString> {
    static NVRTC: LazyLock<Option<Nvrtc>> = LazyLock::new(|| FILES.iter().copied().find_map(load));
    let absent = || {
        ErrorKind::Unsupported(format!(
            "CUDA C needs NVRTC, which was not found (tried {})",
            FILES.join(", ")
        ))
    };
    let nvrtc = NVRTC.as_ref().ok_or_else(absent)?;
    let architecture = c_string(&format!("--gpu-architecture=compute_{major}{minor}"))?;
    let mut program = ptr::null_mut();
    // SAFETY: the strings outlive the calls, each text gets the room that NVRTC asks for, and the
    // program is destroyed once, after its last use.
    unsafe {
        let code =
            (nvrtc.create)(&mut program, source.as_ptr(), c"kernel.cu".as_ptr(), 0, null(), null());
        if code != 0 {
            return Err(ErrorKind::Driver {
                call: "nvrtcCreateProgram",
                code: code.into(),
                message: "NVRTC refused".into(),
            });
        }
        let compiled = (nvrtc.compile)(program, 1, &architecture.as_ptr()) == 0;
        let ((get_size, get_text), mut size) = (if compiled { nvrtc.ptx } else { nvrtc.log }, 0);
        get_size(program, &mut size);
        let mut text = vec![0u8; size + 1];
        get_text(program, text.as_mut_ptr().cast());
        (nvrtc.destroy)(&mut program);
        let text = CStr::from_bytes_until_nul(&text).unwrap_or_default();
        if compiled {
            Ok(text.into())
        } else {
            Err(ErrorKind::Compile { log: text.to_string_lossy().into() })
        }
    }
}
