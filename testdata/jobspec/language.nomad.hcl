/* Variables, locals, `dynamic` and heredocs. */
variable "replicas" {
  type        = number
  description = "Set in the var file, as text"
  validation {
    condition     = var.replicas > 0 && var.replicas < 10
    error_message = "Choose from 1 to 9."
  }
}

variable "sites" {
  type = map(object({ port = number, hosts = set(string) }))
  default = {
    shop = { port = "8080", hosts = ["b.example", "a.example", "b.example"], ignored = true }
    blog = { port = 8081, hosts = [] }
  }
}

variable "mounts" {
  type    = set(object({ order = number, path = string }))
  default = [{ order = 9, path = "a" }, { order = 10, path = "b" }, { order = 9, path = "B" }]
}

variable "pair" {
  type    = tuple([string, bool])
  default = [1, "true"]
}

variable "limit" {
  type    = number
  default = null
}

variables {
  image = "registry.example/site"
  tags  = ["one"]
}

locals {
  reference = "${var.image}:${local.version}" // uses a later local
  hosts     = flatten(values(var.sites)[*].hosts)
}

locals {
  version = join(".", [1, var.replicas])
}

job "language" {
  dynamic "group" {
    for_each = var.sites
    iterator = site
    labels   = [site.key]
    content {
      count = site.key == "shop" ? var.replicas : 1

      network {
        dynamic "port" {
          for_each = { http = site.value.port, admin = 0 }
          labels   = [port.key]
          content {
            static = port.value
          }
        }
      }

      service {
        name = "first"
      }
      dynamic "service" {
        for_each = site.value.hosts
        content {
          name = replace(service.key, ".", "-")
          tags = concat(var.tags, [service.value])
        }
      }
      service {
        name = "last"
      }

      task "serve" {
        driver = "docker"
        config {
          image = local.reference
          args  = var.mounts[*].path
        }
        resources {
          memory     = ceil(var.replicas * 100 * 1.1)
          memory_max = var.limit
        }
        env {
          PAIR    = jsonencode(var.pair)
          ADDRESS = "${NOMAD_IP_http}:${site.value.port}"
          ESCAPED = "$${HOME} %%{literal}"
        }
        template {
          destination = "local/hosts"
          data        = <<-EOT
            %{~for index, host in local.hosts~}
              ${index}: ${host}%{if index == 0} (default)%{endif}
            %{~endfor~}

            EOT is not the end, nor is \n an escape
          EOT
        }
        template {
          destination = "local/plain"
          data        = <<EOT
  {{ env "NOMAD_TASK_NAME" }} keeps its indentation: blåbær
EOT
        }
        dynamic "template" {
          for_each = fileset("files/sites", "*.conf")
          content {
            destination = "local/${template.value}"
            data        = file("files/sites/${template.value}")
          }
        }
      }
    }
  }
}
