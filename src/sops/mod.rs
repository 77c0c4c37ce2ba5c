//! Files encrypted by SOPS with age.
