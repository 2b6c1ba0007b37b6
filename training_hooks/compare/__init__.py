"""edt-compare: train one classifier per method, and score each on the cells that training lacked."""
