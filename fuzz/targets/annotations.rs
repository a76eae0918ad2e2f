#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| hpa_guard::fuzz::annotations(bytes));
