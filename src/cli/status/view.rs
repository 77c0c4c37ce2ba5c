//! What `status` shows at one moment.

use serde_json::Value;

/// The same facts as text for people, and as JSON for programs.
pub struct View {
    pub text: String,
    pub json: Value,
}
