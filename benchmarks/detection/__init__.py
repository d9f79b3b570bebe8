"""How soon opsieve and three usual kinds of test find subtle faults."""
