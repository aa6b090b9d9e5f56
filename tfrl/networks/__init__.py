"""The one family of Keras layers that every agent's networks are made of, a user's included."""
