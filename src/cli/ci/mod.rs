//! What a CI run adds: comments, commit statuses and annotations.
