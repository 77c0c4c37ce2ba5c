# The checks put a driver's name in the place of DRIVER.
job "DRIVER" {
  group "web" {
    network {
      port "http" {}
    }
    update {
      min_healthy_time = "1s"
    }
    task "web" {
      driver = "DRIVER"
      config {
        command = "/bin/busybox"
        args    = ["sh", "-c", "echo up >local/index.html; exec /bin/busybox httpd -f -p $NOMAD_PORT_http -h local"]
      }
      resources {
        cpu    = 100
        memory = 32
      }
    }
  }
}
