//! Between text and tokens: the tokenizer, and the chat template.

use kfuse::{Error, Result};
use minijinja::{Environment, ErrorKind, context};
use serde_json::Value;
use tokenizers::{DecodeOptions, DecodeStream, EncodeOptions, Override, Tokenizer};

use super::source::{self, Source};
use crate::bad_input;

pub(super) struct Text {
    tokenizer: Tokenizer,
    /// `tokenizer_config.json`.
    settings: Value,
    template: Option<String>,
}

impl Text {
    pub fn read(source: &Source, is_raw: bool) -> Result<Self> {
        let path = source.need("tokenizer.json")?;
        let tokenizer = tokenizers::from_str(&source::text(&path)?)
            .map_err(|cause| source::damaged(&path, cause))?;
        if is_raw {
            return Ok(Self { tokenizer, settings: Value::Null, template: None });
        }
        let settings: Value = source.json("tokenizer_config.json")?;
        let (own, listed) = (source.find("chat_template.jinja")?, &settings["chat_template"]);
        let default =
            listed.as_array().and_then(|all| all.iter().find(|it| it["name"] == "default"));
        let listed = default.map_or(listed, |it| &it["template"]).as_str().map(str::to_owned);
        let template = own.map(|path| source::text(&path)).transpose()?.or(listed);
        Ok(Self { tokenizer, settings, template })
    }

    /// The tokens of `prompt`, as a user's message if there is a chat template.
    pub fn encode(&self, prompt: &str) -> Result<Vec<u32>> {
        let chat = self.template.as_ref().map(|template| self.render(template, prompt)).transpose();
        let chat = chat.map_err(|cause| bad_input(format!("the model's chat template fails: {cause}; write the whole prompt yourself, with --raw")))?;
        // A template writes its special tokens itself.
        let mut options = EncodeOptions::default();
        (options.add_special_tokens, options.padding, options.truncation) =
            (chat.is_none(), Override::Off, Override::Off);
        let encoded = self
            .tokenizer
            .encode(chat.as_deref().unwrap_or(prompt), &options)
            .wait()
            .map_err(failure)?;
        Ok(encoded.iter().flat_map(|it| it.ids()).copied().collect())
    }

    /// With the settings that `transformers` gives Jinja.
    fn render(&self, template: &str, prompt: &str) -> Result<String, minijinja::Error> {
        let mut jinja = Environment::new();
        jinja.set_trim_blocks(true);
        jinja.set_lstrip_blocks(true);
        jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        jinja.add_function("raise_exception", |why: String| {
            Err::<(), _>(minijinja::Error::new(ErrorKind::InvalidOperation, why))
        });
        let [bos_token, eos_token] = ["bos_token", "eos_token"].map(|name| {
            let token = &self.settings[name];
            token.get("content").unwrap_or(token).as_str().unwrap_or_default()
        });
        let messages = [context!(role => "user", content => prompt)];
        jinja.render_str(
            template,
            context!(messages, bos_token, eos_token, add_generation_prompt => true),
        )
    }

    /// Decodes what follows `prompt`, which decides whether the first word starts with a space.
    pub fn stream(&self, prompt: &[u32]) -> DecodeStream {
        self.tokenizer.decode_stream(prompt.to_vec(), DecodeOptions::default())
    }
}

pub(super) fn failure(cause: tokenizers::Error) -> Error {
    bad_input(format!("the model's tokenizer fails: {cause}"))
}
