//! Any `.npy` file is refused, or holds data that can be written and read again.
#![no_main]

// The reader is private to the command, so it is built here with an error type of its own.
#[path = "../../crates/kilnc/src/host/npy.rs"]
mod npy;

mod error {
    pub type Result<T> = std::result::Result<T, Error>;

    #[derive(Debug)]
    pub struct Error;

    impl Error {
        pub fn refused(_cause: impl std::fmt::Display) -> Error {
            Error
        }
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // Byte strings that are not UTF-8 can be read, but not written.
    if let (true, Ok(data)) = (npy::is_npy(bytes), npy::decode(bytes.to_vec().into()))
        && let Some(written) = npy::encode(&data)
    {
        assert_eq!(npy::decode(written.into()).unwrap().shape(), data.shape());
    }
});
