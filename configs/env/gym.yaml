# Any environment registered with Gymnasium: set env.id.
