//! Fuzzes the reader of BTF, the kernel's type information.
#![no_main]

#[path = "../../../agent/src/source/bpf/btf.rs"]
mod btf;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some(btf) = btf::Btf::parse(bytes) {
        std::hint::black_box((
            btf.bit_offset("a.y"),
            btf.bit_offset("a.z.3.y"),
            btf.parameters("b"),
            btf.enum_value("a.x"),
            btf.size_of("b"),
        ));
    }
});
