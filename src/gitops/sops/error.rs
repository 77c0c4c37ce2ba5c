//! Why a file could not be decrypted.

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("{0} is not encrypted by SOPS as one YAML document, JSON, dotenv, INI or binary")]
    NotEncrypted(String),
    #[error("{0} is not encrypted to an age recipient; add one with `sops updatekeys`")]
    NotAge(String),
    #[error("the key of {0} is split among several key groups, which trueup cannot join")]
    KeyGroups(String),
    #[error("there is no age key to decrypt {0}: set SOPS_AGE_KEY_FILE or SOPS_AGE_KEY")]
    NoKey(String),
    #[error("cannot read the age key in {0}")]
    UnreadableKey(String),
    #[error("the age key here does not decrypt {file}, which is encrypted to {recipients}")]
    WrongKey { file: String, recipients: String },
    #[error(
        "{file} holds bytes that are not UTF-8 text in `{key}`; encrypt their base64, and decode it in the template"
    )]
    NotText { file: String, key: String },
    #[error(
        "{0} is encrypted only to SSH keys or to age plugins, which trueup cannot use; add an age key with `sops updatekeys`"
    )]
    UnsupportedRecipients(String),
    #[error("{file} was changed after it was encrypted: {evidence}")]
    Tampered { file: String, evidence: String },
}
