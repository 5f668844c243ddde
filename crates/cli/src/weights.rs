//! `kilnc weights`.

use crate::flags::{ModelFiles, ModelFlags};
use crate::terminal::{self, progress};
use clap::Args;
use kilnc_codegen::{Generated, Structure, Target};
use kilnc_ir::{Error, Origin, Result};
use kilnc_pipeline::output::{self, Outputs};
use kilnc_pipeline::{entries, weight_file_ending, with_each_target};
use std::path::{Path, PathBuf};
use std::rc::Rc;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    files: ModelFiles,
    /// The C file that is to take the weights. Give the flags that it was compiled with
    #[arg(long, value_name = "FILE")]
    code: PathBuf,
    /// The weight file to write
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    flags: ModelFlags,
}

pub fn execute(Arguments { files, code, output, flags }: Arguments) -> Result<()> {
    let all_deployed = read_structures(&code)?;
    let mut options = flags.options(Target::portable())?;
    options.set_replaceable_weights(true);
    let names = Vec::from_iter(all_deployed.iter().map(|deployed| deployed.target.as_str()));
    if !options.targets().iter().map(|target| target.name).eq(names.iter().copied()) {
        let cause = format!("the code is for the target {}", kilnc_ir::escape(&names.join(",")));
        return Err(Error::new(cause).in_file(&code).remedy("give the flags that it was compiled with"));
    }
    let models = files.load(&options)?;
    let mut sources = output::sources(models.all(), &options);
    sources.extend([code.with_extension("h"), code.clone()]);
    let mut outputs = Outputs::sparing(sources);
    let mut written = Vec::new();
    let lowered = crate::lower_entries(&models, &options)?;
    for ((own, programs), deployed) in with_each_target(lowered, &options).zip(&all_deployed) {
        let optimized = crate::optimize_entries(programs, &own)?;
        let generated = progress("generating C", || entries::generate(&optimized, &own))?;
        let (Some(structure), Some(weights)) = (&generated.structure, &generated.weights) else {
            return Err(Error::internal("replaceable weights gave no file"));
        };
        if structure.hash != deployed.hash {
            return Err(options.blamed_on(own.back.target, misfit(&generated, structure, deployed, &code)));
        }
        let path = match written.is_empty() {
            true => output.clone(),
            false => output.with_extension(weight_file_ending(own.back.target, false)),
        };
        outputs.stage_parts(&path, &weights.parts())?;
        written.push(path.display().to_string());
    }
    outputs.commit()?;
    terminal::say(format!("wrote {}", written.join(", ")));
    Ok(())
}

fn read_structures(code: &Path) -> Result<Vec<Structure>> {
    let source = std::fs::read(code).map_err(|cause| Error::io("read", code, cause))?;
    Structure::read_all(&String::from_utf8_lossy(&source)).filter(|all| !all.is_empty()).ok_or_else(|| {
        Error::new("this is no C source that was compiled with --replaceable-weights")
            .in_file(code)
            .remedy("give --code the .c file that `kilnc compile --replaceable-weights` wrote")
    })
}

/// Names the first kernel that is not the deployed one.
fn misfit(generated: &Generated, structure: &Structure, deployed: &Structure, code: &Path) -> Error {
    let same = structure.kernels.iter().zip(&deployed.kernels).take_while(|(new, old)| new == old).count();
    let kernel = generated.reports().flat_map(|report| &report.kernels).nth(same);
    let difference = match kernel {
        Some(_) if same == deployed.kernels.len() => format!("the code ends before kernel {same}"),
        Some(_) => format!("kernel {same} is the first that differs"),
        None if same < deployed.kernels.len() => format!("the code has more than the model's {same} kernels"),
        None => "the kernels are the same, but not their ports or the way that they are connected".into(),
    };
    let origin = kernel.and_then(|kernel| Origin::foremost(&kernel.origins)).cloned().map(Rc::new);
    Error::new(format!("the model does not fit {}: {difference}", code.display()))
        .in_origin(origin.as_ref())
        .remedy("use the flags and the version of kilnc that compiled the code; a model of another structure needs new code")
}
