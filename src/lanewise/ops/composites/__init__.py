"""Operations that are made of primitives. Front ends translate to these."""
