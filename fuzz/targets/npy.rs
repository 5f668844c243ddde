//! Any `.npy` file is refused, or holds data that can be written and read again.
#![no_main]

use kilnc_host::npy;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // Byte strings that are not UTF-8 can be read, but not written.
    if let (true, Ok(data)) = (npy::is_npy(bytes), npy::decode(bytes.to_vec().into()))
        && let Some(written) = npy::encode(&data)
    {
        assert_eq!(npy::decode(written.into()).unwrap().shape(), data.shape());
    }
});
