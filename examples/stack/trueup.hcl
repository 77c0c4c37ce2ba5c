name = "stack"

# One encrypted file, as a variable for each job that may read it.
secret "nomad/jobs/api" {
  file = "secrets/api.yaml"
}

secret "nomad/jobs/web" {
  file = "secrets/api.yaml"
}

job "api" {
  after = ["migrate"]
}

job "web" {
  after = ["api"]
}

job "backup" {
  after = ["migrate"]
}
