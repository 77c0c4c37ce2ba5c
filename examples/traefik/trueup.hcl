name = "traefik-example"

volume "certificates" {
  file = "volumes/certificates.hcl"
}

job "web" {
  after = ["traefik"]
}
