"""What steps really use: their records, the report on them, and the sizes learnt from them."""
