"""p-adic numbers as balls, their linear algebra, and the valuation-sparse product."""
