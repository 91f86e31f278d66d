//! Serves some of a program's commands over the Model Context Protocol, on standard input and output.
//!
//! Each call runs the program again with `--json`. So a tool has its command's arguments and
//! messages, and a kernel that faults ends only its own process. The crate promises no stable interface.
#![forbid(unsafe_code)]

mod arguments;
mod folder;

use std::{env, error::Error, process::Stdio};

use rmcp::{
    ErrorData, RoleServer, ServerHandler, ServiceExt,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
        ListToolsResult, PaginatedRequestParams, ProgressNotificationParam, ServerCapabilities,
        ServerConfig, Tool,
    },
    service::RequestContext,
};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use self::folder::Folder;

const INSTRUCTIONS: &str = "kfuse fuses GPU kernels. To fuse kernels in CUDA C or Rust source, call `suggest` with the file's \
    path; `chain` picks the kernels, `verify` runs the merge against them, and `write` saves a merged copy. The other tools \
    work on the pipelines that this program was built with. Paths lie under the folder that the server was started in.";

/// Serves `commands` until the client closes the input.
pub fn serve(commands: Vec<clap::Command>) -> Result<(), Box<dyn Error>> {
    let server = Server { commands, folder: Folder::current()? };
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        server.serve(rmcp::transport::stdio()).await?.waiting().await?;
        Ok(())
    })
}

struct Server {
    commands: Vec<clap::Command>,
    folder: Folder,
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("kfuse", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools = self.commands.iter().map(|command| {
            let (name, about) = (command.get_name(), command.get_about().map(ToString::to_string));
            Tool::new(name.to_owned(), about.unwrap_or_default(), arguments::input_schema(command))
                .with_raw_output_schema(arguments::output_schema(name).into())
        });
        Ok(ListToolsResult::with_all_items(tools.collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let command = self.commands.iter().find(|it| it.get_name() == request.name);
        let command = command.ok_or_else(|| {
            ErrorData::invalid_params(format!("there is no tool `{}`", request.name), None)
        })?;
        let outcome = tokio::select! {
            outcome = self.run(command, &request, &context) => outcome.map_err(|why| why.to_string()),
            () = context.ct.cancelled() => Err("the call was cancelled".to_owned()),
        };
        Ok(outcome
            .unwrap_or_else(|why| CallToolResult::error(vec![ContentBlock::text(why)]))
            .into())
    }
}

impl Server {
    async fn run(
        &self,
        command: &clap::Command,
        request: &CallToolRequestParams,
        context: &RequestContext<RoleServer>,
    ) -> Result<CallToolResult, Box<dyn Error + Send + Sync>> {
        let line = arguments::command_line(
            command,
            &request.arguments.clone().unwrap_or_default(),
            &self.folder,
        )?;
        let (home, scratch) = (
            self.folder.home()?,
            tempfile::Builder::new().prefix(".kfuse").tempdir_in(self.folder.path()).ok(),
        );
        let mut child = tokio::process::Command::new(env::current_exe()?)
            .args(line)
            .env("KFUSE_HOME", home)
            .env("TMPDIR", scratch.as_ref().map_or(self.folder.path(), |it| it.path()))
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let mut lines =
            BufReader::new(child.stderr.take().ok_or("the command has no standard error")?).lines();
        let mut said = Vec::new();
        let follow = async {
            while let Ok(Some(line)) = lines.next_line().await {
                if let Some(token) = context.meta.get_progress_token() {
                    let progress = ProgressNotificationParam::new(token, said.len() as f64 + 1.0)
                        .with_message(&line);
                    // A client that has gone needs no progress.
                    let _ = context.peer.notify_progress(progress).await;
                }
                said.push(line);
            }
        };
        let output = tokio::join!(child.wait_with_output(), follow).0?;
        let printed =
            serde_json::from_slice::<Value>(&output.stdout).map(|it| match command.get_name() {
                "explain" if it.is_array() => json!({ "explanations": it }),
                "explain" => json!({ "explanations": [it] }),
                _ => it,
            });
        let complaint = || {
            said.iter()
                .skip_while(|it| !it.starts_with("error"))
                .cloned()
                .reduce(|all, line| all + "\n" + &line)
                .unwrap_or_else(|| format!("the command ended with {}", output.status))
        };
        Ok(match printed {
            Ok(value) if output.status.success() => CallToolResult::structured(value),
            Ok(value) => {
                let mut result = CallToolResult::structured_error(value);
                result.content.insert(0, ContentBlock::text(complaint()));
                result
            }
            Err(_) => return Err(complaint().into()),
        })
    }
}
