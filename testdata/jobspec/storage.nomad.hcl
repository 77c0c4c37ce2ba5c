# CSI and devices.
job "archive" {
  group "plugin" {
    task "plugin" {
      driver = "docker"
      config {
        image = "registry.example/csi:2"
      }
      csi_plugin {
        id                     = "tape"
        type                   = "monolith"
        mount_dir              = "/csi"
        stage_publish_base_dir = "/var/staging"
        health_timeout         = "50s"
      }
    }
  }

  group "encoder" {
    count = 2
    volume "reels" {
      type            = "csi"
      source          = "reels"
      per_alloc       = true
      access_mode     = "single-node-writer"
      attachment_mode = "file-system"
      mount_options {
        fs_type     = "xfs"
        mount_flags = ["noatime"]
      }
    }
    task "encode" {
      driver = "qemu"
      config {
        image_path = "local/encoder.img"
      }
      resources {
        device "vendor/gpu/model" {
          count = 2
          constraint {
            attribute = "${device.attr.memory}"
            operator  = ">="
            value     = "6 GiB"
          }
          affinity {
            attribute = "${device.model}"
            value     = "quiet"
            weight    = 30
          }
        }
      }
    }
  }
}
