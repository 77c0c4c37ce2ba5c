//! The connections between members: certificates, mutual TLS, and who is at the other end.
