//! A command's options as a tool's schema, and a call's arguments as a command line.

use std::{any::TypeId, ffi::OsString, path::PathBuf};

use clap::{Arg, ArgAction, Command};
use rmcp::model::{JsonObject, object};
use serde_json::{Value, json};

use crate::folder::Folder;

/// The options that a client may set.
fn offered(command: &Command) -> impl Iterator<Item = &Arg> {
    command.get_arguments().filter(|it| !it.is_hide_set() && it.get_id() != "json")
}

fn holds<T: 'static>(option: &Arg) -> bool {
    option.get_value_parser().type_id() == TypeId::of::<T>()
}

pub(crate) fn input_schema(command: &Command) -> JsonObject {
    let properties = offered(command).map(|option| {
        let is_integer = holds::<u32>(option) && option.get_id() != "capability"
            || holds::<u64>(option)
            || holds::<usize>(option);
        let mut schema = match option.get_action() {
            ArgAction::SetTrue => json!({ "type": "boolean" }),
            ArgAction::Append => json!({ "type": "array", "items": { "type": "string" } }),
            _ => json!({ "type": if is_integer { "integer" } else { "string" } }),
        };
        schema["description"] = option.get_help().map(ToString::to_string).into();
        (option.get_id().to_string(), schema)
    });
    let required: Vec<&str> =
        offered(command).filter(|it| it.is_required_set()).map(|it| it.get_id().as_str()).collect();
    object(
        json!({ "type": "object", "properties": properties.collect::<JsonObject>(), "required": required, "additionalProperties": false }),
    )
}

/// Each result is a list of records. These are the fields that every record has.
pub(crate) fn output_schema(tool: &str) -> JsonObject {
    let (list, fields): (_, &[(&str, &str)]) = match tool {
        "suggest" => (
            "chains",
            &[
                ("kernels", "array"),
                ("fusable", "boolean"),
                ("reason", "string"),
                ("file", "string"),
                ("line", "integer"),
            ],
        ),
        "list" => {
            ("operations", &[("name", "string"), ("style", "string"), ("precisions", "array")])
        }
        "check" => (
            "checks",
            &[
                ("name", "string"),
                ("style", "string"),
                ("backend", "string"),
                ("outcome", "string"),
            ],
        ),
        "bench" => (
            "rows",
            &[("op", "string"), ("plan", "string"), ("shape", "string"), ("median_us", "number")],
        ),
        _ => ("explanations", &[]),
    };
    let properties: JsonObject =
        fields.iter().map(|&(name, ty)| (name.to_owned(), json!({ "type": ty }))).collect();
    let record = json!({ "type": "object", "required": properties.keys().collect::<Vec<_>>(), "properties": properties });
    object(
        json!({ "type": "object", "required": [list], "properties": { list: { "type": "array", "items": record } } }),
    )
}

/// Values are joined to their options, or come after `--`, so that none can be read as an option.
pub(crate) fn command_line(
    command: &Command,
    given: &JsonObject,
    folder: &Folder,
) -> Result<Vec<OsString>, String> {
    if let Some(name) =
        given.keys().find(|name| offered(command).all(|it| it.get_id() != name.as_str()))
    {
        let known: Vec<&str> = offered(command).map(|it| it.get_id().as_str()).collect();
        return Err(format!(
            "`{}` has no argument `{name}`: it takes {}",
            command.get_name(),
            known.join(", ")
        ));
    }
    let (mut options, mut positional) =
        (vec![command.get_name().into(), "--json".into()], vec!["--".into()]);
    if command.get_arguments().any(|it| it.get_id() == "within") {
        options.extend(["--within".into(), folder.path().into()]);
    }
    for option in offered(command) {
        let (name, long) =
            (option.get_id().as_str(), option.get_long().map(|it| format!("--{it}")));
        let values = match (option.get_action(), given.get(name).unwrap_or(&Value::Null)) {
            (ArgAction::SetTrue, Value::Bool(is_set)) => {
                options.extend(long.filter(|_| *is_set).map(OsString::from));
                continue;
            }
            (_, Value::Null) => {
                option.get_default_values().iter().map(|it| it.to_string_lossy().into()).collect()
            }
            (ArgAction::SetTrue, other) => {
                return Err(format!("`{name}` is true or false, and not {other}"));
            }
            (ArgAction::Append, Value::Array(all)) => all.clone(),
            (_, one) => vec![one.clone()],
        };
        for value in values {
            let text = match value {
                Value::String(text) => text,
                Value::Number(number) => number.to_string(),
                other => return Err(format!("`{name}` takes text or a number, and not {other}")),
            };
            match name {
                "out" => folder.check_entries(text.as_ref())?,
                _ if holds::<PathBuf>(option) || name == "profile" => {
                    folder.check(text.as_ref())?
                }
                _ => {}
            }
            match &long {
                Some(long) => options.push(format!("{long}={text}").into()),
                None => positional.push(text.into()),
            }
        }
    }
    Ok([options, positional].concat())
}
