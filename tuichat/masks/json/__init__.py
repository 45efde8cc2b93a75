"""JSON Schema: a mask that allows at least what the schema does, and a final check that is exact."""
