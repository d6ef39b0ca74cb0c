//! Names native frames, and tells a program's own from those of allocators and standard libraries.

use cpp_demangle::{DemangleOptions, Symbol};
use model::event::Frame;

const MAX_NAME_CHARACTERS: usize = 200;
const SYSTEM_LIBRARIES: &str = "libc. libc- libc++ libstdc++ libgcc libm. libpthread ld- libjemalloc \
    libtcmalloc libmimalloc libglib-";
const STANDARD_PREFIXES: &str = "std:: core:: alloc:: hashbrown:: __ operator _int_ je_ _rjem_ tc_ \
    tcmalloc:: mi_ _mi_";
const STANDARD_FUNCTIONS: &str =
    "memcpy memmove memset strcpy strncpy strdup strndup free read recv";
const ALLOCATORS: [&str; 5] = ["malloc", "calloc", "realloc", "memalign", "zfree"];

/// A function without a symbol is named by its offset in the file.
pub fn frame(symbol: Option<&str>, path: String, offset: u64) -> Frame {
    let function = match symbol {
        Some(symbol) => demangle(symbol).chars().take(MAX_NAME_CHARACTERS).collect(),
        None => format!("{}+{offset:#x}", file_name(&path)),
    };
    Frame { function, file: path, line: 0 }
}

fn demangle(symbol: &str) -> String {
    // The compiler names the parts and copies of a function with a suffix, such as `.cold`.
    let whole = symbol.split_once('.').map_or(symbol, |(name, _)| name);
    let cpp = || {
        let options = DemangleOptions::new().no_params().no_return_type();
        Symbol::new(whole).ok()?.demangle_with_options(&options).ok()
    };
    match rustc_demangle::try_demangle(symbol) {
        Ok(rust) => format!("{rust:#}"),
        Err(_) if whole.starts_with("_Z") => cpp().unwrap_or_else(|| whole.into()),
        Err(_) => whole.into(),
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub fn is_plumbing(frame: &Frame) -> bool {
    let function = frame.function.trim_start_matches(['<', '&']);
    SYSTEM_LIBRARIES.split(' ').any(|library| file_name(&frame.file).starts_with(library))
        || STANDARD_PREFIXES.split(' ').any(|prefix| function.starts_with(prefix))
        || STANDARD_FUNCTIONS.split(' ').any(|name| function == name)
        || ALLOCATORS.iter().any(|name| function.contains(name))
        || (frame.function.starts_with('<') && function.contains(" as alloc::"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_have_readable_names_and_only_the_programs_own_are_blamed() {
        for (symbol, path, name, is_own) in [
            (Some("keep.part.0"), "/app", "keep", true),
            (Some("_ZN4shop5Cache3addEi"), "/app", "shop::Cache::add", true),
            (Some("_ZN4shop4keep17h0123456789abcdefE"), "/app", "shop::keep", true),
            (None, "/usr/bin/app", "app+0x2a", true),
            (None, "/lib/libc.so.6", "libc.so.6+0x2a", false),
            (Some("ztrymalloc_usable"), "/redis", "ztrymalloc_usable", false),
            (Some("_Znwm"), "/app", "operator new", false),
        ] {
            let frame = frame(symbol, path.into(), 42);
            assert_eq!((frame.function.as_str(), !is_plumbing(&frame)), (name, is_own));
        }
    }
}
