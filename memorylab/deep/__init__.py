"""What every agent with a network is built from: replay, gradients, optimizers and scaling."""
