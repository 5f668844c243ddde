//! The image decoder: the one place where generated C calls libraries, those that the user has named.
//!
//! Each format's C is a file beside this one, with a function that says whether it decoded the stream.

use super::helpers::Helpers;
use crate::lir::Module;
use crate::lir::Stmt;
use crate::{Error, Options};

/// A system library that decodes one image format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum ImageLibrary {
    JpegTurbo,
    Png,
    Webp,
    Tiff,
    OpenJpeg,
}

struct Format {
    /// The stem of its C function.
    name: &'static str,
    /// A C condition on the first bytes.
    signature: &'static str,
    library: Option<ImageLibrary>,
    code: &'static str,
}

macro_rules! format_of {
    ($name:literal, $library:expr, $signature:literal) => {
        Format {
            name: $name,
            signature: $signature,
            library: $library,
            code: include_str!(concat!($name, ".c")),
        }
    };
}

const FORMATS: [Format; 7] = [
    format_of!("bmp", None, r#"KC_HAS(0, "BM")"#),
    format_of!("pnm", None, r#"KC_HAS(0, "P")"#),
    format_of!("jpeg", Some(ImageLibrary::JpegTurbo), r#"KC_HAS(0, "\377\330\377")"#),
    format_of!("png", Some(ImageLibrary::Png), r#"KC_HAS(0, "\211PNG")"#),
    format_of!("webp", Some(ImageLibrary::Webp), r#"KC_HAS(0, "RIFF") && KC_HAS(8, "WEBP")"#),
    format_of!(
        "tiff",
        Some(ImageLibrary::Tiff),
        r#"KC_HAS(0, "II*") || KC_HAS(0, "II+") || KC_HAS(0, "MM\0")"#
    ),
    format_of!("jpeg2000", Some(ImageLibrary::OpenJpeg), r#"KC_HAS(4, "jP  ") || KC_HAS(0, "\377O\377Q")"#),
];

impl ImageLibrary {
    pub const ALL: [ImageLibrary; 5] = [Self::JpegTurbo, Self::Png, Self::Webp, Self::Tiff, Self::OpenJpeg];

    /// Its name in `--image-decoder-libs`.
    pub fn name(self) -> &'static str {
        ["libjpeg-turbo", "libpng", "libwebp", "libtiff", "openjpeg"][self as usize]
    }

    /// What the linker needs.
    pub fn link_flag(self) -> &'static str {
        ["-ljpeg", "-lpng", "-lwebp", "-ltiff", "-lopenjp2"][self as usize]
    }
}

/// A dependency is never taken on without being asked for, nor a format left out without a word.
pub fn check_image_libraries(module: &Module, options: &Options) -> Result<(), Error> {
    let decodes = |body: &[Stmt]| body.iter().any(|stmt| matches!(stmt, Stmt::DecodeImage(_)));
    let Some(kernel) =
        module.kernels.iter().find(|kernel| options.image_libraries.is_none() && decodes(&kernel.body))
    else {
        return Ok(());
    };
    let names = ImageLibrary::ALL.map(ImageLibrary::name).join(",");
    Err(Error::new("decoding images takes system libraries").in_origin(kernel.origins.last()).remedy(
        format!("choose among {names} with --image-decoder-libs, or give `none` if BMP and PNM are enough"),
    ))
}

impl Helpers {
    /// The function that does [`kilnc_ir::Stmt::DecodeImage`].
    pub fn image_decoder(&mut self) -> String {
        self.get("decode_image", |helpers, name| {
            let mut text = include_str!("image.c").to_string();
            let mut cases = String::new();
            for Format { name, signature, library, code } in FORMATS {
                let action = match library.is_none_or(|library| helpers.image_libraries.contains(&library)) {
                    true => {
                        text += &format!("\n{code}");
                        format!("is_decoded = kc_decode_{name}(&image);")
                    }
                    false => "sizes[5] = 1;".to_string(),
                };
                cases += &format!("    if ({signature}) {action}\n");
            }
            format!(
                "{text}
#define KC_HAS(at, text) \\
    (image.size >= at + sizeof text - 1 && memcmp(data + at, text, sizeof text - 1) == 0)

static void {name}(const uint8_t *data, uint8_t *pixels, int64_t *sizes) {{
    kc_image image = {{data, (size_t)sizes[0], 0, pixels, sizes[1], sizes[2], 0, 0}};
    int is_decoded = 0;
{cases}    if (is_decoded || image.height > image.most_height || image.width > image.most_width) {{
        sizes[3] = image.height;
        sizes[4] = image.width;
    }}
}}"
            )
        })
    }
}
