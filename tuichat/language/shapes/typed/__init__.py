"""Python types as JSON: from Pydantic's account of a type to a mask, a description and a value."""
