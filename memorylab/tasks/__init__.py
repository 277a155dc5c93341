"""Our worlds and Gymnasium's tasks behind one batched interface, and what agents see of them."""
