node_pool "gpu" {
  description = "Machines with a graphics card"
}
