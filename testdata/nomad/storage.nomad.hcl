# A storage plugin gets defaults that no job file shows.
job "storage" {
  type = "system"

  group "plugin" {
    task "plugin" {
      driver = "docker"

      config {
        image = "api.invalid/plugin:1"
      }

      csi_plugin {
        id   = "disks"
        type = "node"
      }
    }
  }
}
