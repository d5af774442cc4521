"""From an OpenAPI or Swagger document to a probe's entry. It fetches nothing, and needs no Django."""
