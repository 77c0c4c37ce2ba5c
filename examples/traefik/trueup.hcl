name = "traefik-example"

job "web" {
  after = ["traefik"]
}
