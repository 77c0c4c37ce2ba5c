name = "stack"

volume "pg" {
  file = "volumes/private.hcl"
}

volume "backups" {
  file = "volumes/private.hcl"
}

# A job may read only its own variable, so each gets one from the same encrypted file.
secret "nomad/jobs/db" {
  file = "secrets/db.yaml"
}

secret "nomad/jobs/migrate" {
  file = "secrets/db.yaml"
}

secret "nomad/jobs/app" {
  file = "secrets/db.yaml"
}

secret "nomad/jobs/backup" {
  file = "secrets/db.yaml"
}

job "migrate" {
  after = ["db"]
}

job "app" {
  after = ["migrate"]
}

job "backup" {
  after = ["migrate"]
}
