type      = "host"
plugin_id = "mkdir"

# An exec task runs as `nobody`.
parameters {
  mode = "0700"
  uid  = 65534
  gid  = 65534
}

capability {
  access_mode     = "single-node-writer"
  attachment_mode = "file-system"
}
