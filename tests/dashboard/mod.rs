//! The dashboard: who is served what, and its pages in a browser.

mod access;
mod chromium;
mod served;
