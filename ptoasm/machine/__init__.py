"""The modelled hardware: targets, element types, layouts and byte memories."""
