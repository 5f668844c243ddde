//! `--package`: the folder that another tool takes as a library.

use crate::terminal;
use clap::ValueEnum;
use kilnc_ir::{Error, Result};
use kilnc_pipeline::output::Outputs;
use kilnc_pipeline::{Compiled, bindings};
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Package {
    /// A library for the Arduino IDE
    Arduino,
    /// A library for PlatformIO
    Platformio,
    /// A Zephyr module
    Zephyr,
    /// An ESP-IDF component
    EspIdf,
    /// A Rust crate with a safe interface
    Cargo,
}

/// A path below the folder, and the text of that file. Both may hold marks, such as `@model`.
type Template = (&'static str, &'static str);

const ANY_BOARD: &str = "cortex-m55,cortex-m4,cortex-m3,cortex-m0,rv32imc,portable";

impl Package {
    /// Those of the boards that the tool builds for.
    pub fn default_targets(self) -> &'static str {
        match self {
            Package::Arduino | Package::Platformio | Package::Zephyr => ANY_BOARD,
            Package::EspIdf => "rv32imc,portable",
            Package::Cargo => "portable",
        }
    }

    pub fn is_for_firmware(self) -> bool {
        self != Package::Cargo
    }

    fn manifests(self) -> &'static [Template] {
        match self {
            Package::Arduino => &[("library.properties", include_str!("arduino.properties"))],
            Package::Platformio => &[("library.json", include_str!("platformio.json"))],
            Package::Zephyr => &[
                ("zephyr/module.yml", include_str!("zephyr_module.yml")),
                ("zephyr/Kconfig", include_str!("zephyr_module.kconfig")),
                ("zephyr/CMakeLists.txt", include_str!("zephyr_module.cmake")),
            ],
            Package::EspIdf => &[
                ("CMakeLists.txt", include_str!("esp_component.cmake")),
                ("idf_component.yml", include_str!("esp_component.yml")),
            ],
            Package::Cargo => &[
                ("Cargo.toml", include_str!("cargo.toml.in")),
                ("build.rs", include_str!("cargo_build.rs.in")),
                (
                    "src/lib.rs",
                    "//! The model `@model`, compiled by kilnc.\n#![no_std]\n\ninclude!(\"@model_bindings.rs\");\n",
                ),
            ],
        }
    }

    fn example(self) -> &'static [Template] {
        const SKETCH: &str = include_str!("sketch.ino");
        const PROGRAM: &str = include_str!("program.c");
        match self {
            Package::Arduino | Package::Platformio => &[("examples/Check/Check.ino", SKETCH)],
            Package::Zephyr => &[
                ("samples/check/CMakeLists.txt", include_str!("zephyr_sample.cmake")),
                ("samples/check/prj.conf", "CONFIG_@MODEL=y\nCONFIG_MAIN_STACK_SIZE=@STACK\n"),
                ("samples/check/src/main.c", PROGRAM),
            ],
            Package::EspIdf => &[
                ("examples/check/CMakeLists.txt", include_str!("esp_example.cmake")),
                ("examples/check/sdkconfig.defaults", "CONFIG_ESP_MAIN_TASK_STACK_SIZE=@STACK\n"),
                ("examples/check/main/CMakeLists.txt", "idf_component_register(SRCS \"main.c\")\n"),
                ("examples/check/main/main.c", PROGRAM),
            ],
            Package::Cargo => &[],
        }
    }

    /// Gives the paths of the files. The example calls the self-test, and so comes only with one.
    pub fn stage(
        self,
        compiled: &Compiled,
        has_self_test: bool,
        folder: &Path,
        outputs: &mut Outputs,
    ) -> Result<Vec<PathBuf>> {
        let name = &compiled.name;
        let source = folder.join(format!("src/{name}.c"));
        let mut files = Vec::new();
        let example = if has_self_test { self.example() } else { &[] };
        for (path, template) in [self.manifests(), example].concat() {
            let path = folder.join(path);
            let text = self.filled(template, compiled);
            if !path.exists() {
                files.push((path, text));
            } else if !source.exists() {
                return Err(Error::new(format!("{} is no part of a package of {name}", path.display()))
                    .remedy("name a new folder for the package"));
            } else if !std::fs::read(&path).is_ok_and(|earlier| earlier == text.as_bytes()) {
                // The user may have filled it in.
                terminal::note(format!("{} is kept as it is; delete it to get a new one", path.display()));
            }
        }
        if self == Package::Cargo {
            files.push((folder.join(format!("src/{name}_bindings.rs")), bindings::rust(compiled)?));
        }

        let mut paths = compiled.stage(&source, outputs)?;
        for (path, text) in files {
            outputs.stage(&path, text.as_bytes())?;
            paths.push(path);
        }
        Ok(paths)
    }

    fn filled(self, template: &str, compiled: &Compiled) -> String {
        /// For `printf`, and the self-test's own outputs.
        const SPARE_STACK_BYTES: u64 = 4096;
        let report = &compiled.report;
        let stack = report.targets.iter().map(|target| target.stack_bytes).fold(report.stack_bytes, u64::max);
        let (head, ending) = match self {
            Package::EspIdf => ("void app_main(void)", ""),
            _ => ("int main(void)", "    return 0;\n"),
        };
        let libraries = Vec::from_iter(report.link_flags.iter().filter_map(|flag| flag.strip_prefix("-l")));
        let has_openmp = report.compile_flags.iter().any(|flag| flag == "-fopenmp");
        template
            .replace("@STACK", &(stack + SPARE_STACK_BYTES).next_multiple_of(1024).to_string())
            .replace("@MAIN", head)
            .replace("@RETURN\n", ending)
            .replace("@FLAGS", &format!("{:?}", report.compile_flags))
            .replace(
                "@LIBRARIES",
                &format!("{:?}", [libraries, Vec::from_iter(has_openmp.then_some("gomp"))].concat()),
            )
            .replace("@MODEL", &compiled.name.to_uppercase())
            .replace("@model", &compiled.name)
    }
}
