//! NumPy's `.npz` files, which are zip archives of `.npy` files.

use std::fs::File;

use kfuse_runtime::{Result, error, require};

use super::{FileArray, choose, npy};

pub(super) fn read(file: File, named: Option<&str>, operand: &str) -> Result<FileArray> {
    let damaged = |cause| {
        error!(
            Input,
            "its zip archive is cut off or damaged ({cause}): save it again with numpy.savez"
        )
    };
    let mut archive = zip::ZipArchive::new(file).map_err(damaged)?;
    let names = archive.file_names().filter_map(|name| name.strip_suffix(".npy"));
    let names: Vec<String> = names.map(str::to_owned).collect();
    require!(
        !names.is_empty(),
        "it is a zip archive with no .npy in it, as a .pt file is: save the array with numpy.save or safetensors"
    );
    let member = format!("{}.npy", choose(names, named, operand)?);
    let mut member = archive.by_name(&member).map_err(damaged)?;
    let length = member.size();
    let array = npy::read(&mut member, length)?;
    // The checksum is compared at the member's end.
    std::io::copy(&mut member, &mut std::io::sink()).map_err(|cause| damaged(cause.into()))?;
    Ok(array)
}
